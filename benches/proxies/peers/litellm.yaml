# LiteLLM in front of two providers, with no database, logging or cooldowns.
model_list:
  - model_name: gpt-4o
    litellm_params: { model: openai/gpt-4o, api_base: "http://127.0.0.1:24010/v1", api_key: first }
  - model_name: gpt-4o
    litellm_params: { model: openai/gpt-4o, api_base: "http://127.0.0.1:24011/v1", api_key: second }
router_settings:
  num_retries: 10
  disable_cooldowns: true
general_settings:
  master_key: sk-benchmark
  disable_spend_logs: true
