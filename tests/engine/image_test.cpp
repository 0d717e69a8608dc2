// Images through the library: the prefix cache, the bound on tokens, and what is refused.
#include <algorithm>
#include <thread>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "engine/fixtures.hpp"
#include "engine/image_chats.hpp"
#include "engine/recent_pictures.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using enum ErrorCode;

const fs::path kGemma = "tests/fixtures/gemma4_vision";
const fs::path kQwen = "tests/fixtures/qwen3_vl";
const fs::path kFiles = "tests/image/cases";

Chat ask(const std::vector<Image>& images, std::string_view question = "What is shown here?") {
  return Chat().add("user", question, images);
}

class ImageTest : public TargetTest {
 protected:
  static Reply answer(const Model& model, const Chat& chat) {
    return model.generate(chat, greedy(8)).collect();
  }

  static bool is_tiled() { return GetParam().folder.filename() == "idefics3"; }
  static int pictures_each() { return is_tiled() ? 3 * 2 + 1 : 1; }

  const Image first = Image::load(kQwen / "one_image_0.png");
  const Image second = Image::load(kQwen / "other_pixels_0.png");  // of the same size
};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ImageTest);
INSTANTIATE_TEST_SUITE_P(Each, ImageTest, testing::ValuesIn(seeing_targets()),
                         testing::PrintToStringParamName());

TEST_P(ImageTest, AnotherImageOfTheSameSizeGetsItsOwnAnswer) {
  const Model model = load();
  ASSERT_EQ(model.encode(ask({first})), model.encode(ask({second})));
  const Reply before = answer(model, ask({first}));
  const Reply after = answer(model, ask({second}));
  expect_same(answer(load(), ask({second})).tokens, after.tokens);
  EXPECT_NE(before.tokens[0].logprob, after.tokens[0].logprob);
  // The turn's opening, and the first tile's label, which this vocabulary spells out.
  EXPECT_LT(after.usage.cached_tokens, is_tiled() ? 20 : 6);
  EXPECT_EQ(model.stats().total_encoded_images, 2 * pictures_each());
}

TEST_P(ImageTest, AFollowUpEncodesNothingAgain) {
  for (const KvType kv_type : {KvType::automatic, KvType::int8}) {
    const Model model = load({.kv_type = kv_type});
    const Reply opening = answer(model, ask({first}));
    Chat chat = ask({Image::from_bytes(first.bytes())});
    chat.add("assistant", "The foundry.").add("user", "Which one is brighter?");
    const Reply follow_up = answer(model, chat);
    EXPECT_EQ(model.stats().total_encoded_images, pictures_each());
    EXPECT_GT(follow_up.usage.cached_tokens, opening.usage.prompt_tokens - 8);
    expect_same(answer(load({.kv_type = kv_type}), chat).tokens, follow_up.tokens);

    chat.add("assistant", "The river.").add("user", "Compare", {second});
    expect_same(answer(load({.kv_type = kv_type}), chat).tokens, answer(model, chat).tokens);
    EXPECT_EQ(model.stats().total_encoded_images, 2 * pictures_each());
  }
}

TEST_P(ImageTest, TextWithAnImagesTokensSharesNothingWithIt) {
  const std::vector<Token> tokens = load().encode(ask({first}));
  const Model model = load();
  const Reply as_text = model.generate(tokens, greedy(8)).collect();
  expect_same(answer(load(), ask({first})).tokens, answer(model, ask({first})).tokens);
  expect_same(as_text.tokens, model.generate(tokens, greedy(8)).collect().tokens);
}

TEST_P(ImageTest, TheLeastMemoryChangesNothing) {
  const LoadOptions options{.context_tokens = 200, .image_tokens = 40};
  const Engine tight(GetParam().engine_options(least_budget(GetParam(), options)));
  const Model cramped = tight.load(GetParam().folder, options);
  const Model roomy = load(options);
  const std::vector<Chat> chats = {ask({first, second}), ask({second}), ask({}), ask({first, first})};
  std::vector<Generation> generations;
  for (const Chat& chat : chats) generations.push_back(cramped.generate(chat, greedy(8)));
  for (size_t i = 0; i < chats.size(); ++i) {
    expect_same(answer(roomy, chats[i]).tokens, generations[i].collect().tokens);
  }
}

TEST(Images, TakeNoMoreTokensThanAllowed) {
  const Image large = Image::load(kFiles / "1201x777.png");
  for (const auto& [folder, own] : {std::pair(kGemma, 60), std::pair(kQwen, 40)}) {
    const auto rows = [&, path = folder](std::optional<int> most) {
      const Model model = cpu_engine().load(path, {.image_tokens = most});
      const int prompt = model.generate(ask({large}), greedy(1)).collect().usage.prompt_tokens;
      return prompt - std::ssize(model.encode(ask({}))) - 2;  // the image's two ends
    };
    EXPECT_EQ(rows(std::nullopt), own);
    EXPECT_EQ(rows(1), 1);
    EXPECT_EQ(rows(10), 6);
    EXPECT_EQ(rows(100), 96);
  }
}

TEST(Images, AreRefusedWithTheReason) {
  const Image good = Image::load(kFiles / "baseline.jpg");
  const Image cut = Image::from_bytes(good.bytes().substr(0, good.bytes().size() - 100));
  const Engine engine = cpu_engine();
  EXPECT_ERROR(engine.load(kLlama).generate(ask({good})), unsupported,
               "cannot take images: it has no vision tower");
  EXPECT_ERROR(engine.load("tests/fixtures/qwen3_5").generate(ask({good})), unsupported,
               "preprocessor_config.json");
  EXPECT_ERROR(engine.load(kQwen, {.image_tokens = 0}).generate(ask({good})), unsupported, "0 tokens");
  EXPECT_ERROR(engine.load(kGemma).generate(ask({Image::load(kFiles / "1900x11.png")})), invalid_argument,
               "no side over 512");

  const Model model = engine.load(kGemma, {.context_tokens = 200});
  EXPECT_ERROR(model.generate(ask({good, cut})), invalid_argument,
               "image 2 of 2: the JPEG image is truncated");
  // Nothing is decoded for a prompt that cannot fit.
  EXPECT_ERROR(model.generate(ask({cut, cut, cut, cut})), context_length_exceeded, "the context holds 200");
  EXPECT_EQ(model.generate(ask({good}), greedy(2)).collect().tokens.size(), 2);
}

TEST(Images, GiveWayWhereTheBudgetHoldsOnlyText) {
  for (const fs::path& draft : {fs::path(), fs::path("tests/fixtures/qwen3")}) {
    const LoadOptions options{.context_tokens = 128, .draft = draft};
    LoadOptions blind = options;
    blind.image_tokens = 0;
    int64_t budget = 1 << 19;
    while (!cpu_engine(budget).inspect(kQwen, blind).obstacles.empty()) budget += budget / 32;
    const Model model = cpu_engine(budget).load(kQwen, options);
    EXPECT_EQ(model.generate(ask({}), greedy(2)).collect().tokens.size(), 2);
    EXPECT_ERROR(model.generate(ask({Image::load(kFiles / "rgb.png")})), unsupported,
                 "the memory budget has no room for its vision tower");
    EXPECT_GT(cpu_engine().inspect(kQwen, options).image_tokens, 0);
  }
}

TEST(Images, AreNotMadeByTypingThePlaceholder) {
  const Model model = cpu_engine().load(kQwen);
  const Chat chat = ask({Image::load(kFiles / "rgb.png")}, "Is <|image_pad|> a token?");
  EXPECT_EQ(model.generate(chat, greedy(2)).collect().tokens.size(), 2);
}

TEST(Images, BecomeTheTokensThatTheirProcessorWrites) {
  for (const fs::path folder : {"tests/fixtures/gemma3_vision", "tests/gguf/gemma3_vision",
                                "tests/fixtures/idefics3", "tests/gguf/idefics3"}) {
    const Model model = cpu_engine().load(folder);
    for (const ImageChat& chat : read_image_chats(folder))
      EXPECT_EQ(model.encode(chat.chat), chat.prompt) << folder;
  }
}

TEST(Images, GetNoMarginsOrLabelsFromWhatAUserTypes) {
  for (const char* folder : {"tests/fixtures/gemma3_vision", "tests/fixtures/idefics3"}) {
    const Model model = cpu_engine().load(folder);
    const std::string typed = "Is <start_of_image> or <image> or <fake_token_around_image> a token?";
    const std::vector<Token> tokens = model.encode(ask({Image::load(kFiles / "rgb.png")}, typed));
    EXPECT_NE(model.tokenizer().decode(tokens, /*skip_special=*/true).find(typed), std::string::npos)
        << folder;
  }
}

TEST(Images, NeedAPlaceEachInThePrompt) {
  const TempFolder folder;
  fs::copy(kQwen, folder.path());
  folder.write("chat_template.jinja",
               "{% for part in messages[0].content %}<|image_pad|>{{ part.text }}{% endfor %}<|vision_end|>");
  const Image image = Image::load(kFiles / "rgb.png");
  EXPECT_ERROR(cpu_engine().load(folder.path()).generate(ask({image, image})), invalid_argument,
               "has 2 images, but");
}

TEST(Images, AreKnownByContentAndNamedInErrors) {
  const TempFolder folder;
  const std::string webp = read_file(kFiles / "lossy.webp", SIZE_MAX);
  EXPECT_EQ(Image::load(folder.write("my photo.jpg", webp)).bytes(), webp);
  EXPECT_ERROR(Image::load(folder.write("a.png", "%PDF-1.7")), unsupported,
               "a.png: the image is in PDF format");
  EXPECT_ERROR(Image::load(folder.path() / "absent.png"), not_found, "absent.png");
  EXPECT_ERROR(Image::load(folder.path()), io, "directory");
}

PromptImage resized(RecentPictures& recent, const Image& image, Size size, const CacheScope& scope = {}) {
  return recent.get(image, {.size = size}, scope).at(0);
}

TEST(RecentPictures, DecodeTheSameBytesOnce) {
  const Image image = Image::load(kFiles / "167x139.png");
  RecentPictures recent(1 << 30);
  std::vector<PromptImage> results(4);
  std::vector<std::thread> threads;
  for (PromptImage& result : results)
    threads.emplace_back([&] { result = resized(recent, image, {32, 16}); });
  for (std::thread& thread : threads) thread.join();
  const PromptImage kept = resized(recent, image, {32, 16});
  for (const PromptImage& result : results) EXPECT_EQ(result.digest, kept.digest);
  EXPECT_EQ(resized(recent, Image::from_bytes(image.bytes()), {32, 16}).picture, kept.picture);
  EXPECT_NE(resized(recent, image, {16, 32}).digest, kept.digest);
  for (int width = 1; width < 300; ++width) resized(recent, image, {width, 1});
  EXPECT_NE(resized(recent, image, {32, 16}).picture, kept.picture);
}

TEST(RecentPictures, ThreadsTakeTurnsWhereOnlyOneImageMayBeDecoded) {
  const Image image = Image::load(kFiles / "167x139.png");
  const Image cut = Image::from_bytes(image.bytes().substr(0, image.bytes().size() / 2));
  RecentPictures recent(16 * 3 * std::ssize(image.bytes()), /*most_decoding_pixels=*/167 * 139);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int width = 1; width <= 30; ++width) {
        EXPECT_EQ(resized(recent, image, {width, 8}).picture->width, width);
        EXPECT_THROW(resized(recent, cut, {width, 8}), Error);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(ImageDetail, LowTakesAQuarterOfTheTokensAndOnlyOfThatImage) {
  const std::string uri =  // a PNG of one pixel
      "data:image/"
      "png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg="
      "=";
  const Model model = cpu_engine().load(kGemma, {.image_tokens = 64});
  const auto tokens_with = [&](std::string_view first, std::string_view second) {
    const auto part = [&](std::string_view detail) {
      return fmt::format(R"({{"type": "image_url", "image_url": {{"url": "{}", "detail": "{}"}}}})", uri,
                         detail);
    };
    const Chat chat = Chat::from_json(fmt::format(
        R"({{"messages": [{{"role": "user", "content": [{}, {}]}}]}})", part(first), part(second)));
    return model.generate(chat, {.max_tokens = 1}).collect().usage.prompt_tokens;
  };
  const int whole = tokens_with("high", "auto");
  EXPECT_EQ(tokens_with("high", "low"), whole - 48);
  EXPECT_EQ(tokens_with("low", "low"), whole - 96);
}

TEST(ImageDetail, LowLeavesOutTheTiles) {
  const Model model = cpu_engine().load("tests/fixtures/idefics3");
  const ImagePart low{Image::load(kFiles / "rgb.png"), /*low_detail=*/true};
  const Chat chat = Chat().add_message({.role = "user", .content = Message::Parts{low, "Is it red?"}});
  model.generate(chat, greedy(1)).collect();
  EXPECT_EQ(model.stats().total_encoded_images, 1);
}

TEST(ImageParts, HaveTheirOwnDetailAndMustHaveBytes) {
  const Model model = cpu_engine().load(kGemma, {.image_tokens = 64});
  const auto tokens_with = [&](const ImagePart& part) {
    const Message message{.role = "user", .content = Message::Parts{"Is", part, "red?"}};
    return model.encode(Chat().add_message(message)).size();
  };
  const Image image = Image::load(kFiles / "rgb.png");
  EXPECT_LT(tokens_with({image, /*low_detail=*/true}), tokens_with({image}));
  EXPECT_ERROR(tokens_with({}), invalid_argument, "the image is empty");
}

TEST(RecentPictures, AreNotSharedBetweenScopes) {
  const Image image = Image::load(kFiles / "rgb.png");
  RecentPictures recent(1 << 30);
  const PromptImage first = resized(recent, image, {32, 16}, {1});
  EXPECT_NE(resized(recent, image, {32, 16}, {2}).picture, first.picture);
  EXPECT_EQ(resized(recent, image, {32, 16}, {1}).picture, first.picture);
}

TEST(RecentPictures, KeepASixteenthOfTheBudget) {
  const Image image = Image::load(kFiles / "rgb.png");
  RecentPictures recent(16 * (std::ssize(image.bytes()) + 3 * 32 * 16));
  const PromptImage kept = resized(recent, image, {32, 16});
  const PromptImage too_large = resized(recent, image, {32, 17});
  EXPECT_NE(resized(recent, image, {32, 17}).picture, too_large.picture);
  EXPECT_EQ(resized(recent, image, {32, 16}).picture, kept.picture);
  resized(recent, image, {1, 1});
  EXPECT_NE(resized(recent, image, {32, 16}).picture, kept.picture);
}

}  // namespace
}  // namespace ingot
