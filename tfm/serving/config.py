"""Where the server listens, and its limits. They import nothing slow, so that `--help` is quick."""

from dataclasses import dataclass

from tfm.config import Config, option

KEY_VARIABLE = "TFM_API_KEY"
TRANSLATED_CHARACTERS = 10_000  # other callers wait for a whole text, and a translator takes long over one


@dataclass(frozen=True, kw_only=True)
class ServerConfig(Config):
    host: str = option("127.0.0.1", f"The address to listen on. Any but loopback needs {KEY_VARIABLE}.")
    port: int = option(8000, "0 takes any that is free.", least=0, most=65535)
    public: bool = option(False, "Answer anyone who can reach --host, with no key.")
    max_bytes: int = option(2**21, "The most in a request's body.", least=1)
    max_inputs: int = option(1024, "The most texts or pairs in a request.", least=1)
    max_characters: int = option(100_000, f"The most in one text; for a translator, {TRANSLATED_CHARACTERS}.", least=1)
    max_queue: int = option(4096, "While so many inputs wait, requests are refused.", least=1)
    max_tokens: int = option(256, "The most that a request may ask a GPT to write.", least=1)
