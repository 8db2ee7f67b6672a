"""`python -m fleet_node.fetching NAME@REVISION...` puts public models into the Hub's cache, without torch."""

import sys

from huggingface_hub import snapshot_download

from fleet_node.contract.files import MODEL_FILES

if __name__ == "__main__":
    for name, _, revision in (word.partition("@") for word in sys.argv[1:]):
        snapshot_download(name, revision=revision, allow_patterns=MODEL_FILES, token=False)
