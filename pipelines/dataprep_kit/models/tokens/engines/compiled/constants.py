"""The numbers that Python and the kernels agree on."""

# How text is split into words.
GPT2, LLAMA3, QWEN, O200K, CLIP, UNMERGEABLE, MARKERS, MARKERS_AND_SPACES = range(8)

# What encodes a word.
BYTE_BPE, CHARACTER_BPE, UNIGRAM = range(3)

# A character's classes, as bits. One that is in both UPPER and LOWER has no case.
LETTER, NUMBER, SPACE, OTHER, UPPER, LOWER = (1 << bit for bit in range(6))

# A segment is an added token, given by its id, or one of these.
TEXT, FOR_THE_REFERENCE = -1, -2

# What a normalizer does to a character, unless it replaces it.
KEPT, DEPENDS_ON_NEIGHBOURS = -1, -2

# Ids, ranks and the nodes of a trie take this many bits, so that three fit in a table's entry.
BITS = 21
LIMIT = (1 << BITS) - 1
# In the trie of added tokens, in place of an id.
PASSED_OVER, HAS_RULES = LIMIT - 1, LIMIT - 2

# Kernels read and write up to this many items past the end of the data.
PADDING = 16
WORDS_AT_ONCE, WORD = 512, 5  # and the items that each takes
LANES, LANE = 48, 112  # how many new words are merged side by side, and the items that each takes
WHOLE_WORD_BITS = 1 << 21
