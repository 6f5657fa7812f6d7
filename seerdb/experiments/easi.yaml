# The eight benchmarks by which EASI ranks spatial models:  seerdb run easi.yaml --model MODEL
tags: {suite: easi}
datasets: [vsibench, mmsi, mindcube, viewspatial, site, blink, 3dsrbench, embspatial]
runs:
  - method: qa
    datasets: [vsibench, mmsi, mindcube, viewspatial, site, blink, embspatial]
  - method: qa
    datasets: [3dsrbench]
    settings: {controls: []}  # EASI ranks by its plain accuracy, where its authors rotate the options
table: {table: pivot, rows: model, columns: dataset}
