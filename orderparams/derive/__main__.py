"""``python -m orderparams.derive`` rewrites the generated kernels."""

from pathlib import Path

from .generate import built_in_modules

for name, source in built_in_modules().items():
    path = Path(__file__).parents[1] / "kernels" / "generated" / f"{name}.py"
    path.write_text(source, encoding="utf-8")
    print(path)
