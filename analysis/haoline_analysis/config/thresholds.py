"""Every limit that a risk rule uses. Each can be set as `thresholds.NAME` in the settings."""

# Name: its default, and its kind of unit.
THRESHOLDS: dict[str, tuple[str, str]] = {
    "plain_depth": ("20", "count"),  # weighted layers in a row with no skip
    "dense_parameters": ("30M", "count"),
    "dense_share": ("25%", "share"),  # of all parameters
    "fp16_sum_length": ("16384", "count"),  # a mean of 4 then overflows
    "notable_time": ("5%", "share"),  # a speed finding with less at stake is left out, or is only info
    "churn_nodes": ("8", "count"),
    "attention_share": ("25%", "share"),  # of all MACs
    "attention_scores": ("1GiB", "bytes"),
    "dominant_share": ("40%", "share"),
    "unused_weights": ("1KiB", "bytes"),
    "reformat_share": ("10%", "share"),
    "oldest_opset": ("11", "count"),
    "protobuf_size": ("1.8GiB", "bytes"),
}
