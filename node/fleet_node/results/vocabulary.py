"""A model's tokeniser and chat template, as llama.cpp and Ollama want them."""

import json
import re
from pathlib import Path
from typing import Any

import gguf

from fleet_node.results.jobs import Refusal

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp has each way of cutting text into words built in, under a name. A wrong one gives wrong tokens silently.
_CUTTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS % r"\p{N}",): "qwen2",
    (_WORDS % r"\p{N}{1,3}",): "llama-bpe",
    ("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", "Digits"): "deepseek-coder",
}
_CHATML = """TEMPLATE \"\"\"{{ if .System }}<|im_start|>system
{{ .System }}<|im_end|>
{{ end }}<|im_start|>user
{{ .Prompt }}<|im_end|>
<|im_start|>assistant
%s{{ .Response }}<|im_end|>
\"\"\"
PARAMETER stop <|im_end|>
"""


def _cut(step: dict[str, Any]) -> str | None:
    if step.get("type") == "ByteLevel" and not step.get("add_prefix_space"):
        return "ByteLevel" if step.get("use_regex", True) else None
    if step.get("type") == "Digits" and step.get("individual_digits"):
        return "Digits"
    return str(step.get("pattern", {}).get("Regex", step))


class Vocabulary:
    def __init__(self, folder: Path, size: int) -> None:
        if not (path := folder / "tokenizer.json").exists():
            raise Refusal("its base model has no tokenizer.json, which a GGUF is made from; use --format merged")
        self._described, self._size = json.loads(path.read_bytes()), size
        model, cutter = self._described["model"], self._described.get("pre_tokenizer") or {}
        self._is_sentencepiece = bool(model.get("byte_fallback"))
        cuts = tuple(filter(None, map(_cut, cutter.get("pretokenizers", [cutter]))))
        self._cutter = "default" if self._is_sentencepiece else _CUTTERS.get(cuts, "")
        if model.get("type", "BPE") != "BPE" or not self._cutter:
            raise Refusal("fleet does not know llama.cpp's name for this model's tokeniser; use --format merged")
        self._special = gguf.SpecialVocab(folder, load_merges=not self._is_sentencepiece, n_vocab=size)
        self._special.add_special_token.setdefault("bos", False)  # it has found any that the tokeniser adds

    def add_to(self, writer: gguf.GGUFWriter) -> None:
        kinds = gguf.TokenType
        tokens = {
            id: (text, kinds.BYTE if self._is_sentencepiece and re.fullmatch("<0x..>", text) else kinds.NORMAL)
            for text, id in self._described["model"]["vocab"].items()
        }
        for added in self._described.get("added_tokens", []):
            tokens[added["id"]] = added["content"], kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        listed = [tokens.get(id, (f"[PAD{id}]", kinds.UNUSED)) for id in range(self._size)]
        writer.add_tokenizer_model("llama" if self._is_sentencepiece else "gpt2")
        writer.add_tokenizer_pre(self._cutter)
        writer.add_token_list([text for text, _ in listed])
        writer.add_token_types([kind for _, kind in listed])
        if self._is_sentencepiece:  # its merges are tried in the order of their tokens
            writer.add_token_scores([-float(id) for id in range(self._size)])
        self._special.add_to_gguf(writer, quiet=True)

    def for_ollama(self) -> str:
        """A Modelfile after its FROM line. Ollama reads other templates than ChatML from the GGUF."""
        template = self._special.chat_template
        if not isinstance(template, str) or "<|im_start|>" not in template:
            return ""
        system = re.search(r"<\|im_start\|>system(?:\n|\\n)(\w[^<\"'{]*)<\|im_end\|>", template)
        thoughts = "<think>\n\n</think>\n\n" * ("enable_thinking" in template)  # as in training
        return _CHATML % thoughts + (f'SYSTEM """{system[1]}"""\n' if system else "")
