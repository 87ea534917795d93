"""open-webui's chat page, as a person uses it."""

import re
from urllib.parse import quote

from playwright.sync_api import expect


class ChatPage:
    def __init__(self, page, url):
        self.page = page
        self.answer = page.locator("#response-content-container").last
        self.messages = page.locator("#messages-container")
        self.continue_button = page.locator("#continue-response-button")
        self.stop_button = page.locator('[aria-label="Stop"]')
        self._url = url
        page.add_locator_handler(page.get_by_role("button", name="Okay, Let's Go!"), lambda button: button.click())

    def open(self, model):
        self.page.goto(f"{self._url}/?model={quote(model)}")
        expect(self.page.locator("#model-selector-model-button")).to_contain_text(model)

    def send(self, text):
        self.page.locator("#chat-input").click()
        self.page.keyboard.insert_text(text)
        self.page.locator("#send-message-button").click()

    def ask(self, model, text):
        """The first message of a new chat."""
        self.open(model)
        self.send(text)

    def wait_for_end(self):
        expect(self.continue_button).to_be_visible()

    def open_thought(self):
        self.answer.get_by_text(re.compile(r"^\s*Thought")).click()
