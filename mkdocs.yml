site_name: covey
site_dir: build/site
use_directory_urls: false  # so that the site opens from the disk
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/api]  # where `make docs` puts the four folders under the name `covey`
          options:
            heading_level: 3
            merge_init_into_class: false
            filters: ["!^_"]
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - examples.md
  - Training:
      - configuration.md
      - environments.md
      - spaces.md
      - rewards.md
      - games.md
      - twins.md
      - batched.md
      - images.md
      - runs.md
      - metrics.md
      - callbacks.md
      - using-policies.md
      - original-commands.md
  - Learners:
      - algorithms.md
      - q-learning.md
      - deterministic.md
      - on-policy.md
      - memory.md
      - team-size.md
      - own-parts.md
      - populations.md
      - tuning.md
      - distilling.md
  - Comparing:
      - studies.md
      - reports.md
      - slurm.md
      - scaling.md
      - results.md
      - performance.md
  - Reference:
      - api.md
      - architecture.md
