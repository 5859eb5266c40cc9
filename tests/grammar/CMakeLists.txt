lockstep_test(grammar_test grammar nlohmann_json::nlohmann_json)
