site_name: headrace
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "^__(rshift|and|or)__$"]
            show_overloads: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - cookbook.md
  - Core: [pipelines.md, types.md, errors.md, concurrency.md, values.md, applications.md, streams.md, live.md, publishing.md, resuming.md]
  - Data: [files.md, formats.md, sql.md, incremental.md, orders.md]
  - Job files: [connector-jobs.md, mapping-jobs.md, ingestion-jobs.md, command-line.md]
  - Running: [observing.md, repl.md, testing.md, scaling.md, performance.md]
  - Reference:
      - api.md
      - reference/pipelines.md
      - reference/errors.md
      - reference/concurrency.md
      - reference/streams.md
      - reference/publishing.md
      - reference/journal.md
      - reference/traces.md
      - reference/files.md
      - reference/records.md
      - reference/formats.md
      - reference/sql.md
      - reference/stored.md
      - reference/connector-jobs.md
      - reference/mapping-jobs.md
      - reference/ingestion-jobs.md
  - About: [from-etl4s.md, architecture.md, changelog.md]
