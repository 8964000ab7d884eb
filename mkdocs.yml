# `make site` builds the manual into site/. Every page in docs/ is listed by itself.
site_name: dl4py
use_directory_urls: false # so that site/index.html works without a server
theme:
  name: readthedocs
  highlightjs: false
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
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
validation:
  absolute_links: warn
  unrecognized_links: warn
