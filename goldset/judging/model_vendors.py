"""Infer a model's vendor from its name."""

import re
from functools import lru_cache

from goldset.domain.text import normalize_text

# The first match wins, so a vendor of derived models precedes the vendor of their base model.
_FAMILY_NAMES_BY_VENDOR = {
    "DeepSeek": "deepseek",
    "NVIDIA": "nemotron",
    "OpenAI": r"openai|chatgpt|gpt(?!-?(?:j|neox?|4all)\b)|o[134]|davinci",
    "Anthropic": "anthropic|claude",
    "Google": "google|gemini|gemma|shieldgemma|palm|bard",
    "Meta": "meta|llama|codellama",
    "Mistral AI": "mistral|mistralai|mixtral|ministral|magistral|codestral|pixtral",
    "Alibaba": "qwen|qwq",
    "xAI": "grok",
    "Microsoft": "phi",
    "Cohere": "cohere|command|aya",
    "Amazon": "amazon|nova|titan",
    "Moonshot AI": "kimi",
    "Z.ai": "glm|chatglm",
    "Hugging Face": "smollm",
    "Preferred Networks": "plamo",
}
_PATTERNS = {
    vendor: re.compile(f"(?<![a-z0-9])(?:{names})(?![a-z])") for vendor, names in _FAMILY_NAMES_BY_VENDOR.items()
}
_FIRST_WORD = re.compile(r"[^\W\d_]+")
_GENERIC_WORDS = {"model", "system", "judge", "my", "our", "v"}


@lru_cache(maxsize=4096)
def infer_vendor(model: str) -> str:
    """Return the vendor of a known model family, or else the first word of the name, which its versions share."""
    name = normalize_text(model).rpartition("/")[2]
    for vendor, pattern in _PATTERNS.items():
        if pattern.search(name):
            return vendor
    first_word = _FIRST_WORD.match(name)
    return first_word[0] if first_word and first_word[0] not in _GENERIC_WORDS else name
