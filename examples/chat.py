"""Answers several questions in one batch, and says where each one's time went. Usage: chat.py MODEL QUESTION..."""

import sys

from tickwise import LLM

if len(sys.argv) < 3:
    sys.exit(__doc__)
model, *questions = sys.argv[1:]

with LLM(model) as llm:
    conversations = [[{"role": "user", "content": question}] for question in questions]
    for question, result in zip(questions, llm.chat(conversations, temperature=0, max_tokens=64), strict=True):
        print(question, result.text, result.receipt["verdict"], sep="\n", end="\n\n")
