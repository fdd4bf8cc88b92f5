"""Where the manual and the stored files are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

FIXTURES = ROOT / "tests/fixtures"
