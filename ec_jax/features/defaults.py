"""The default pretrained models, as names on huggingface.co."""

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
