site_name: fastrisk
theme: readthedocs
nav:
  - Getting started: index.md
  - Guides:
      - risk.md
      - fitting.md
      - algorithms.md
  - Background:
      - theory.md
      - benchmarks.md
      - limits.md
      - architecture.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            filters: ["!^_"]
            heading_level: 2
            show_root_heading: true
            show_source: false
