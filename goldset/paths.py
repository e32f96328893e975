"""The package's data directories, which are inside the package in a wheel and next to it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent

MIGRATIONS = _ROOT / "migrations"
SEEDS = _ROOT / "seeds"
STATIC = _ROOT / "static"
TEMPLATES = _ROOT / "templates"
TRANSLATIONS = _ROOT / "translations"
