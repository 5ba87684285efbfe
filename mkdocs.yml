site_name: numbagrad
site_dir: build/site
use_directory_urls: false  # so that the pages can be opened from disk
exclude_docs: /tools/
hooks: [docs/tools/hooks.py]
extra_css: [style.css]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false  # nothing is loaded from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-.,()]+'
      pipeline: [trimmer]  # without stop words, as `where`, `all` and `any` are functions
  - mkdocstrings:
      handlers:
        python:
          paths: [build/stubs]  # which hooks.py writes
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Manual:
      - Overview: index.md
      - tutorial.md
      - Coming from:
          - NumPy: numpy.md
          - PyTorch or JAX: pytorch-and-jax.md
          - MXNet: mxnet.md
      - Computing: [arrays.md, autograd.md, jit.md, transforms.md, kernels.md, files.md]
      - Training: [gluon.md, data.md, memory-and-debugging.md, cuda.md, parallel.md]
      - Shipping: [bridges.md, onnx.md, running.md]
      - Background: [performance.md, library.md, glossary.md, architecture.md, contributing.md]
  - API reference:  # hooks.py adds the rest
      - Overview: reference/index.md
