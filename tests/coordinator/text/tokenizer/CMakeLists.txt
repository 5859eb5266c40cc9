lockstep_test(text_tokenizer_test text_tokenizer Threads::Threads)
