site_name: seerdb
site_description: Evaluate how vision-language models reason about space, with every step in one DuckDB file.
site_dir: build/site
use_directory_urls: false # so that the site also opens from a folder

theme:
  name: material
  font: false # they would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - gen-files: {scripts: [scripts/reference_pages.py]}
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/docstring_examples.py]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false} # it cannot see a NamedTuple's
            heading_level: 3
            inherited_members: true
            line_length: 90
            members_order: source
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - glossary.md
  - Guides:
      - Data:
          - guides/datasets.md
          - guides/video.md
          - guides/pointing.md
          - guides/benchmarks.md
          - guides/lmms-eval.md
          - guides/publishers.md
          - guides/splits.md
      - Models:
          - guides/models.md
          - guides/fine-tunes.md
          - guides/served.md
          - guides/hosted.md
      - Runs:
          - guides/runs.md
          - guides/experiments.md
          - guides/tracking.md
          - guides/logs.md
          - guides/cluster.md
          - guides/database.md
      - Analysis:
          - guides/explorer.md
          - guides/labels.md
          - guides/gaps.md
          - guides/sql.md
          - guides/audits.md
      - A paper:
          - guides/reports.md
          - guides/main-table.md
          - guides/figures.md
          - guides/paper.md
          - guides/bundles.md
      - Your own code:
          - guides/python.md
          - guides/extending.md
          - guides/conversations.md
  - Methods:
      - methods/seer.md
      - methods/recap.md
      - methods/qa.md
  - How it works:
      - concepts/scoring.md
      - concepts/grading.md
      - concepts/statistics.md
      - concepts/reuse.md
      - concepts/generation.md
      - architecture.md
  - results.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/tables.md
      - reference/marks.md
      - reference/benchmarks.md
      - reference/schema.md
      - limits.md
