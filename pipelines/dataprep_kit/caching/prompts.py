"""Rendering a chat that has no answer yet."""

from dataprep_kit.chat.messages import BadChat, Chat
from dataprep_kit.chat.renderer import Renderer


class PromptRenderer(Renderer):
    def prompt(self, chat: Chat) -> str:
        template, _ = self._default
        text = template.render(chat.messages, None, prompt=True).text
        self._check_contents(chat, text)
        if not text:
            raise BadChat(
                "the chat template writes nothing for it", "Give another --chat-template."
            )
        return text
