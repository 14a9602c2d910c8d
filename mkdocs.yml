# The site that `zensical build` makes. It mirrors the repository, so that a link works in both.
site_name: trax_ring
docs_dir: .
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder
exclude_docs: |
  /*
  !/*.md
  !/docs/
  !/colab/
  !/configs/
  *.py
  __pycache__/

theme:
  font: false # the default fonts come from another host
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - pymdownx.escapeall: { hardbreak: true }
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false # read the source, and import nothing
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options: { warnings: false } # one entry may describe several arguments

nav:
  - Start:
      - Home: README.md
      - docs/fit.md
      - docs/tables.md
      - docs/tour.md
      - docs/gallery.md
      - docs/faq.md
      - docs/migration.md
  - Train a model:
      - docs/data.md
      - docs/text.md
      - docs/training.md
      - docs/optimizers.md
      - docs/weights.md
      - docs/reformer.md
      - docs/checkpoints.md
      - docs/devices.md
      - docs/export.md
  - Track motion:
      - docs/tracking.md
      - docs/people.md
      - docs/gait.md
      - docs/lumbar.md
      - docs/thighs.md
      - docs/formats.md
      - docs/estimator.md
      - docs/ring.md
      - docs/simulator.md
  - Other applications:
      - docs/meta.md
      - docs/variational.md
      - docs/ppo.md
      - docs/rl.md
  - The project:
      - docs/performance.md
      - docs/gpu.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
  - Reference:
      - docs/layers.md
      - docs/reference/layers.md
      - docs/reference/models.md
      - docs/reference/data.md
      - docs/reference/optimizers.md
      - docs/reference/training.md
      - docs/reference/text.md
      - docs/reference/interop.md
      - docs/reference/motion.md
      - docs/reference/meta.md
      - docs/reference/variational.md
      - docs/reference/rl.md
      - docs/reference/arrays.md
