site_name: wavefeed
site_description: A fast, exact data loader for speech and audio models
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site opens from its folder, with no server

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    primary: deep purple

extra_css: [site.css]
extra:
  polyfills: [iframe-worker.js]  # without it, the offline plugin would load one from another site
hooks: [scripts/site_hooks.py]

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - Overview: index.md
      - installation.md
      - Tutorial: tutorial.md
      - concepts.md
  - Data:
      - corpora.md
      - formats.md
      - audio.md
      - recordings.md
      - tracks.md
      - remote.md
      - mixing.md
  - Training:
      - loader.md
      - distributed.md
      - features.md
  - Models:
      - tasks.md
      - models/asr.md
      - models/whisper.md
      - models/audio-llm.md
      - models/tts.md
      - models/custom.md
      - Example scripts: examples.md
  - Tools:
      - checking.md
      - preparing.md
      - guides/label.md
      - troubleshooting.md
  - Migration:
      - guides/from-lhotse.md
      - guides/from-nemo.md
      - guides/from-datasets.md
      - compatibility.md
  - API:
      - api/corpus.md
      - api/loader.md
      - api/tasks.md
      - api/signal.md
      - api/tools.md
      - api/compat.md
      - api/commands.md
  - Project:
      - benchmarks.md
      - benchmark-method.md
      - changelog.md
      - architecture.md
      - stored-formats.md
