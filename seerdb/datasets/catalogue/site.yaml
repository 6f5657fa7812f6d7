title: SITE
source:
  hub: franky-veteran/SITE-Bench
  revision: "2f405b86266cd571b5f0032016b00a51f387aa57"
  files: "*.json*"  # one for images, and one for videos
  archives: "*.zip"
columns: {images: visual}
answers: letter
derive:
  medium:
    column: video
    cases: {video: .}
    otherwise: image
categories: [category, medium]
official:
  metric: caa
  samples: 8068
protocol:
  source: wenqi-wang20/SITE-Bench, utils.py and site_image.yaml
  around_question: ["Question: {question}", "Options:\n{options}", "{instruction}"]
  before_video: Watch the video, and choose the option that best answers the question. Write nothing but its letter.
  option: "{letter}: {option}"
  instruction: "Reply with just the letter. The right option is:"
  authors_wording: "af96e68b0747"
  max_tokens: 1024
licence: CC BY 4.0. The images and videos keep the terms of their source datasets
citation: "Wang et al., SITE: towards Spatial Intelligence Thorough Evaluation, 2025, arXiv:2505.05456"
