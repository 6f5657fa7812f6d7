title: VSI-Bench
source:
  hub: nyu-visionx/VSI-Bench
  revision: "d7cb1a3960b79dd3e20d4990b83005e96e1bcd9d"
  files: [test.jsonl, eval_vsibench.json]  # the second is Spatial-MLLM's copy
  archives: "*.zip"
compose: {video: "{dataset}/{scene_name}.mp4"}
columns:
  id: id|problem_id
  video: video|path
  question: question|problem
  answer: ground_truth|solution
  category: question_type|original_question_type
remove: {answer: "</?answer>"}
answers: letter
ignore: [data_type, problem_type, process, data_source]
derive:
  task:
    column: category
    cases:
      absolute distance: ^object_abs_distance$
      appearance order: ^obj_appearance_order$
      object count: ^object_counting$
      object size: ^object_size_estimation$
      relative direction: ^object_rel_direction_(easy|medium|hard)$
      relative distance: ^object_rel_distance$
      room size: ^room_size_estimation$
      route plan: ^route_planning$
categories: [task, category]
official:
  metric: mra  # which for a choice is its accuracy
  mean_over: [task, category]  # relative direction is the mean of its three levels
  samples: [5130, 2362]  # the whole, and the debiased subset
protocol:
  source: lmms-eval, vsibench
  around_question: ["{question}", "Options:\n{options}", "{instruction}"]
  before_video: What you see are a video's frames.
  instruction: Reply with only the letter of the right option.
  open_instruction: Reply with one word or a short phrase.
  authors_wording: "dfa40a7a4c06"
  max_tokens: 16
licence: Apache-2.0. The videos keep the terms of ScanNet, ScanNet++ and ARKitScenes
citation: "Yang et al., Thinking in Space: How Multimodal Large Language Models See, Remember, and Recall Spaces, 2024, arXiv:2412.14171"
