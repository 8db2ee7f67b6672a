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
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(words),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        bos_token_id=None,
        eos_token_id=0,
        pad_token_id=None,
        **changes,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
