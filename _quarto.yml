# The documentation site. `make docs` prepares the pages in _proc/ with .ci/docs.py, and renders them with this file.
project:
  type: website
  output-dir: _docs
  render: ["**/*.ipynb", "reference/*.md"]

execute:
  enabled: false # pages show the notebooks' stored outputs

website:
  title: FrED
  page-navigation: true
  search: true
  navbar:
    pinned: true # so that a link's target always lands just below it
    left: # .ci/docs.py fills in the numbers
      - { text: Check my images, href: guides/*_check_my_images.ipynb }
      - { text: The paper, href: paper/*_findings.ipynb }
      - { text: API, href: reference/*_api.ipynb }
      - { text: Limits, href: reference/*_limits.ipynb }
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - { text: Start here, href: index.ipynb }
      - { section: Guides, contents: "guides/*" }
      - { section: The paper, contents: "paper/*" }
      - { section: Benchmarks, contents: "benchmarks/*" }
      - { section: Reference, contents: "reference/*" }
      - { section: "Source: top level", contents: "src/*.ipynb" }
      - { section: "Source: core", contents: "src/core/**" }
      - { section: "Source: attribution", contents: "src/attribution/**" }
      - { section: "Source: art", contents: "src/art/**" }
      - { section: "Source: weather", contents: "src/weather/**" }
      - { section: "Source: evaluation", contents: "src/evaluation/**" }
      - { section: "Source: experiments", contents: "src/experiments/**" }
      - { section: "Source: web app", contents: "src/webapp/**" }
      - { section: "Source: command line", contents: "src/cli/**" }
      - { section: "Source: plumbing", contents: "src/plumbing/**" }

format:
  html:
    toc: true
    code-overflow: wrap
    html-math-method: mathml # browsers draw it themselves, so the site needs no other host
    html-table-processing: none
    tbl-colwidths: false
    highlight-style: github
    linkcolor: "#0072b2"
    grid: { sidebar-width: 250px, body-width: 1000px, margin-width: 180px }
    include-in-header: site.html
