# Generates an answer, and takes the first name in it. The path is from the repository's root.
task: quiz_written
dataset_path: json
dataset_kwargs:
  data_files:
    test: examples/lm_eval/questions.jsonl
test_split: test
output_type: generate_until
doc_to_text: "Question: {{question}} One of: {{choices | join(', ')}}.\nAnswer:"
doc_to_target: "{{choices[answer]}}"
generation_kwargs:
  until: ["\n", "."]
  max_gen_toks: 16
filter_list:
  - name: name
    filter:
      - function: regex
        regex_pattern: "\\b(?!The\\b)([A-Z][a-z]+)"
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
