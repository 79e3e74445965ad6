site_name: mvdgp_tf
site_description: Multi-view deep Gaussian processes on TensorFlow, GPflow and GPflux
site_dir: build/site
use_directory_urls: false # so that the built pages also work without a server

nav:
  - Home: index.md
  - Tutorials:
      - tutorial.md
      - survival.md
      - panel-tutorial.md
  - How-to guides:
      - data.md
      - grades-and-counts.md
      - text-and-images.md
      - uncertainty.md
      - comparing.md
      - explaining.md
      - study.md
      - saving.md
      - sharing.md
      - serving.md
      - scale.md
      - gplvm.md
      - keras.md
  - How the model works: model.md
  - Reference:
      - reference.md
      - command-line.md
      - files.md
      - api.md
  - Benchmarks: benchmarks.md
  - Data sets and credits: datasets.md
  - Contributing: contributing.md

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
