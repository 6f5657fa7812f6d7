title: ViewSpatial-Bench
source:
  hub: lidingm/ViewSpatial-Bench
  files: ViewSpatial-Bench.json
  archives: "*.zip"
columns: {images: image_path, options: choices}
option_separator: "\n"
remove:
  images: ^ViewSpatial-Bench/  # a folder that the archives do not have
  answer: \..*  # of "A. right", only the letter counts
answers: letter
categories: question_type
official:
  samples: 5712
protocol:
  source: ZJU-REAL/ViewSpatial-Bench, evaluate.py; the labels are lmms-eval's
  around_question: ["Question: {question}", "Choices: {options}", "{instruction}", "Answer:"]
  instruction: Give only the option that fits.
  authors_wording: "c0a7bed52a54"
licence: Unconfirmed; see its page on the Hub. The images come from ScanNet and COCO
citation: "Li et al., ViewSpatial-Bench: Evaluating Multi-perspective Spatial Localization in Vision-Language Models, 2025, arXiv:2505.21500"
