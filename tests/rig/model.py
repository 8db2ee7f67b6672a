"""A tiny untrained model whose few words are numbers, so that it gets some sums right by chance."""


def make_model(folder, architecture="llama", **changes):
    import torch
    import transformers
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers

    words = ["<end>", "<unknown>", "<answer>", "+", "-", *map(str, range(-19, 39))]
    core = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, unk_token="<unknown>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s?]+"), "removed")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<end>")
    tokenizer.chat_template = (
        "{% for message in messages %}{{ message.content }} {% endfor %}"
        "{% if add_generation_prompt %}<answer> {% endif %}"
    )
    sizes = {"vocab_size": len(words), "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    tokens = {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(architecture, **sizes | heads | tokens | changes)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are small.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SAMPLE = "What's 1234 + 56?  I'LL say:\n\n\tdef f(x): return x**2 # naïve 漢字 🙂  "


def make_exportable_model(folder, architecture="llama", cutter="smollm", **changes):
    """Random bf16 weights in several files, with a tokeniser of one of the kinds that real models have."""
    import torch
    import transformers

    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=_trained_tokeniser(cutter), eos_token="<|im_end|>", chat_template=CHATML
    )
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "initializer_range": 0.08}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024}
    tokens = {"vocab_size": len(tokenizer) + 5, "bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **sizes | heads | tokens | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():  # biases and norms would otherwise be all alike
        parameter.data += 0.2 * torch.randn_like(parameter) * (parameter.dim() == 1)
    model.bfloat16().save_pretrained(folder, max_shard_size="1MB")
    tokenizer.save_pretrained(folder)
    return folder


def _trained_tokeniser(cutter):
    import json

    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, trainers
    from tokenizers import pre_tokenizers as cut
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    core, special = Tokenizer(models.BPE()), ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    if cutter == "sentencepiece":
        core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        core.pre_tokenizer = cut.Split("▁", "merged_with_next")
        bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
        core.train_from_iterator([SAMPLE[:40]], trainers.BpeTrainer(vocab_size=310, special_tokens=special + bytes_))
        described = json.loads(core.to_str())
        described["model"]["byte_fallback"], described["pre_tokenizer"] = True, None
        return Tokenizer.from_str(json.dumps(described | {"added_tokens": described["added_tokens"][: len(special)]}))
    regex = PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|") if cutter == "llama3" else PRETOKENIZE_REGEX
    first = cut.Digits(individual_digits=True) if cutter == "smollm" else cut.Split(Regex(regex), "isolated")
    core.pre_tokenizer = cut.Sequence([first, cut.ByteLevel(add_prefix_space=False, use_regex=cutter == "smollm")])
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=special, initial_alphabet=cut.ByteLevel.alphabet())
    core.train_from_iterator([SAMPLE], trainer)
    return core
