"""Stand-ins of vLLM and SGLang. They answer as their source does, from plain passes of a transformers model.

They share no code with seerdb. To serve a checkpoint by hand: python -m tests.support.stand_ins vllm|sglang CHECKPOINT
"""
