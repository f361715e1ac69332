# convert, tokenize, cache, embed and verify, chained by Make. Needs the `embed` extra.
#   make -j -f examples/Makefile CORPUS='a.jsonl b.jsonl'
#
# An output's manifest exists only when the output is whole, and every run that succeeds
# refreshes its time, so it is the target. An interrupted command resumes.
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
CORPUS ?= $(HERE)sample.jsonl
OUT ?= build/make
TOKENIZER ?= openai-community/gpt2
MODEL ?= sentence-transformers/all-MiniLM-L6-v2
# For every command, such as --workers 4: under -j each would otherwise plan for all the cores.
FLAGS ?=

CLEAN := $(OUT)/clean/_manifest.json
MADE := $(OUT)/tokens/_manifest.json $(OUT)/cache/_manifest.json $(OUT)/vectors/_manifest.json

.PHONY: all
all: $(OUT)/verified

$(CLEAN): $(CORPUS)
	dataprep convert $^ -o $(@D) --dedup $(FLAGS)

$(OUT)/tokens/_manifest.json: $(CLEAN)
	dataprep tokenize $(<D) -o $(@D) --tokenizer $(TOKENIZER) --seq-len 128 --shuffle $(FLAGS)

$(OUT)/cache/_manifest.json: $(CLEAN)
	dataprep cache $(<D) -o $(@D) --tokenizer $(TOKENIZER) --max-length 64 --columns id $(FLAGS)

$(OUT)/vectors/_manifest.json: $(CLEAN)
	dataprep embed $(<D) -o $(@D) --model $(MODEL) --columns id $(FLAGS)

# The report is written after a failure too, so it cannot be the target.
$(OUT)/verified: $(CLEAN) $(MADE)
	dataprep verify $(^D) --junit $(OUT)/report.xml $(FLAGS)
	touch $@
