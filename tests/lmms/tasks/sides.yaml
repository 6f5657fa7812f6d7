task: sides
dataset_path: json
dataset_kwargs:
  data_files: {test: sides.jsonl}
test_split: test
output_type: generate_until
doc_to_visual: !function sides.visuals
doc_to_text: !function sides.prompt
doc_to_target: answer
generation_kwargs: {max_new_tokens: 6, temperature: 0}
process_results: !function sides.judged
metric_list:
  - {metric: accuracy, aggregation: mean, higher_is_better: true}
  - {metric: f1, aggregation: !function sides.f1, higher_is_better: true}
lmms_eval_specific_kwargs:
  default: {post_prompt: "\nSay yes or no."}
  llava: {post_prompt: "\nOne word. "}
