title: SpatialMQA
source:
  hub: liuziyan/SpatialMQA
  files: test.jsonl
  images: images
answers: text
derive:
  axis:
    column: answer
    cases: {x: left|right, y: above|below, z: front|behind}
categories: axis
official:
  samples: 1076
licence: Apache-2.0. The images are COCO's
citation: "Liu et al., Can Multimodal Large Language Models Understand Spatial Relations?, 2025, arXiv:2505.19015"
