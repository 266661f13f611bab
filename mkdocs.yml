site_name: hyperlag
use_directory_urls: false # so that site/index.html works without a server
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the network
extra_css: [tables.css]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - how-to/converting.md
      - how-to/traces.md
      - how-to/checking.md
      - how-to/notebooks.md
      - how-to/studies.md
      - how-to/comparing.md
      - how-to/capacity.md
      - how-to/exporting.md
      - how-to/study-zynq.md
      - how-to/study-xen.md
      - how-to/study-camera.md
      - how-to/study-hellfire.md
      - how-to/measuring.md
      - how-to/kvm-stages.md
      - how-to/firmware.md
      - how-to/importing.md
      - how-to/calibration.md
      - how-to/wcet.md
      - how-to/validating.md
      - how-to/scaling-out.md
      - how-to/own-scheduler.md
  - Reference:
      - reference/scenarios.md
      - reference/keys.md
      - reference/profiles.md
      - reference/formats.md
      - reference/api.md
      - reference/glossary.md
  - Explanation:
      - explanation/model.md
      - explanation/verdicts.md
      - explanation/rare-misses.md
      - explanation/neighbours.md
      - explanation/schedulers.md
      - explanation/schedulers-xen.md
      - explanation/linux-guests.md
      - explanation/analysis.md
      - explanation/validation.md
      - explanation/benchmarks.md
      - explanation/architecture.md
