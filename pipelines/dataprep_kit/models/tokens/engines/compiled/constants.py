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
PADDING = 64
WINDOW = 64  # bytes that are split into words at once
COPIED = 16  # ids that are copied at once
WORDS_AT_ONCE, WORD = 1024, 4  # and the items that each takes
MISS = 3  # the items that a word takes whose ids are not in its slot
LONGEST_WORD = 120  # in bytes, of those that are cached, or merged side by side
# A word that is merged beside others has a lane: some steps of positions, up to LANE.
LANE_STEP, LANE = 32, 128
LANES_PART = WORDS_AT_ONCE * LANE + 9 * LANE_STEP  # uneven, or its four would share cache sets
BUCKET = 4  # entries of a table
WHOLE_WORD_BITS = 1 << 21
