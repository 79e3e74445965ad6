"""MkDocs hooks that bring the experiments' pictures into the site.

Pages link to them as `../experiments/results/NAME.png`, which works in the repository but lies outside `docs/`.
"""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
RESULTS = "experiments/results"


def on_files(files, config):
    for picture in (ROOT / RESULTS).glob("*.png"):
        files.append(File.generated(config, f"{RESULTS}/{picture.name}", abs_src_path=str(picture)))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace(f"](../{RESULTS}/", f"]({RESULTS}/")
