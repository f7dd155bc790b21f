site_name: fastrisk
theme: readthedocs
nav:
  - Getting started: index.md
  - Guides:
      - guide.md
      - risk.md
      - fitting.md
      - additive.md
      - nonlinear.md
      - algorithms.md
      - selection.md
      - inference.md
      - studies.md
      - descent.md
      - learners.md
      - examples.md
  - Your data and tools:
      - data.md
      - saving.md
      - scikit-learn.md
      - own-loss.md
      - scaling.md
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
