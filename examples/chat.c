/* A streamed reply, from C. Ctrl-C stops it. */
#include <ingot/ingot.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static ingot_generation* generation;

static void check(ingot_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", ingot_error_message(error));
  ingot_error_free(error);
  exit(1);
}

static void interrupt(int number) {
  (void)number;
  ingot_generation_cancel(generation);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: chat FOLDER QUESTION\n", stderr);
    return 2;
  }
  ingot_model* model = NULL;
  check(ingot_model_load(argv[1], NULL, NULL, NULL, &model));
  ingot_chat* chat = NULL;
  check(ingot_chat_new(NULL, &chat));
  check(ingot_chat_add(chat, "user", argv[2], NULL, 0));

  check(ingot_generate(model, chat, "{\"max_tokens\": 200}", &generation));
  signal(SIGINT, interrupt);
  const ingot_event* event = NULL;
  do {
    check(ingot_generation_next(generation, &event));
    if (event->kind == INGOT_EVENT_TEXT) fwrite(event->text, 1, event->text_size, stdout);
    fflush(stdout);
  } while (event->kind != INGOT_EVENT_FINISH);
  putchar('\n');
  fflush(stdout);
  fprintf(stderr, "%d tokens\n", event->generated_tokens);
  signal(SIGINT, SIG_DFL);

  ingot_generation_free(generation);
  ingot_chat_free(chat);
  ingot_model_free(model);
  return ferror(stdout) ? 1 : 0;
}
