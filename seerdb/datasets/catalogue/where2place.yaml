title: Where2Place
source:
  hub: wentao-yuan/where2place
  files: point_questions.jsonl
  images: images
  masks: masks
compose: {mask: "masks/{question_id:02}.jpg"}
columns: {id: question_id, question: text}
pointing: {credit: grey}
categories: category
official:
  samples: 100
protocol:
  source: wentaoyuan/RoboPoint, robopoint/eval/model_vqa.py and summarize_vqa.py
  max_tokens: 1024
licence: Apache-2.0
citation: "Yuan et al., RoboPoint: A Vision-Language Model for Spatial Affordance Prediction for Robotics, 2024, arXiv:2406.10721"
