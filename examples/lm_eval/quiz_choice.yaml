# Scores each choice by its log-likelihood. The path is from the repository's root.
task: quiz_choice
dataset_path: json
dataset_kwargs:
  data_files:
    test: examples/lm_eval/questions.jsonl
test_split: test
output_type: multiple_choice
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_choice: choices
doc_to_target: answer
metric_list:
  - metric: acc
    aggregation: mean
    higher_is_better: true
