site_name: mvdgp_tf
site_description: Multi-view deep Gaussian processes on TensorFlow, GPflow and GPflux
site_dir: build/site
use_directory_urls: false # so that the built pages also work without a server

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Survival tutorial: survival.md
  - Using the library:
      - guide.md
      - files.md
      - outcomes.md
      - text-and-images.md
      - missing-views.md
      - comparing.md
      - explaining.md
      - report.md
      - command-line.md
      - saving.md
      - serving.md
      - scale.md
      - gplvm.md
  - Look-up:
      - reference.md
      - api.md
      - defaults.md
      - datasets.md
  - Measurements:
      - results.md
      - leaderboard.md
      - speed.md
  - Inside:
      - notation.md
      - natural-gradients.md
      - contributing.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false # read the source; importing it would start TensorFlow
            docstring_style: sphinx
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
