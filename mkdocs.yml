# `make site` builds the manual into site/.
site_name: dl4py
use_directory_urls: false # so that site/index.html works without a server
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start: index.md
  - examples.md
  - from-dl4j.md
  - Guide:
      - opening.md
      - fine-tuning.md
      - training.md
      - predicting.md
      - data.md
      - images.md
      - evaluation.md
      - monitoring.md
      - networks.md
      - samediff.md
      - debugging.md
      - scaling.md
  - Formats:
      - files.md
      - keras.md
      - onnx.md
      - tensorflow.md
  - Reference:
      - commands.md
      - zoo.md
      - layers.md
      - ops.md
      - differences.md
      - limits.md
      - performance.md
      - architecture.md
      - CHANGELOG.md
  - API:
      - reference/dl4py.md
      - reference/namespaces.md
      - reference/nn.md
      - reference/train.md
      - reference/data.md
      - reference/evaluation.md
      - reference/listeners.md
      - reference/zoo.md
      - reference/ops.md
      - reference/nd4j.md
      - reference/debug.md
not_in_nav: /examples/*
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
hooks:
  - tests/support/site_pages.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            filters: ["!^_"]
            line_length: 10000 # or ruff is started for each long signature
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
  omitted_files: warn
