"""An engine of our own for BPE and Unigram, which works on Arrow's buffers.

`shape` reads what a tokenizer does. `segments` cuts out its added tokens and normalizes the rest,
`vocabulary` builds its tables, and `encoder` has the kernels split the text into words and encode
each distinct word once. A document that they cannot be sure of goes to the reference.
"""
