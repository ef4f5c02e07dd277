/* Each word must begin a word of the text, so float16 is not bfloat16. "paddle is right" is one word, and fits any build. */
const fits = (text, query) => {
  const words = query.toLowerCase().replace(/\s+/g, ' ').match(/[^ "]+ (is|are) right|[^ "]+/g) ?? [];
  const pattern = (word) => word.replace(/[^\w @]/g, '\\$&').replace(/^[a-z0-9]/, '(?<![a-z0-9])$&')
    .replace(' is right', '([@:]\\S*)?$&');
  return words.every((word) => new RegExp(pattern(word), 'i').test(text));
};
