package dev.cairn.config;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.yaml.snakeyaml.LoaderOptions;
import org.yaml.snakeyaml.Yaml;
import org.yaml.snakeyaml.error.MarkedYAMLException;
import org.yaml.snakeyaml.nodes.Node;
import org.yaml.snakeyaml.nodes.Tag;

/** Parses YAML or JSON into nodes. Nothing is constructed from it, so no tag can run code. */
final class ConfigText {
  static final int MAX_BYTES = 256 << 10;

  private static final int MAX_DEPTH = 50;

  private static final Pattern ESCAPE = Pattern.compile("\\\\.");

  private ConfigText() {}

  /** Decodes leniently, so that a comment in some old code page does no harm. */
  static String decode(byte[] bytes) {
    boolean wide =
        bytes.length >= 2
            && ((bytes[0] == -1 && bytes[1] == -2) || (bytes[0] == -2 && bytes[1] == -1));
    return new String(bytes, wide ? StandardCharsets.UTF_16 : UTF_8);
  }

  static Section parse(String typed, String source) throws IOException {
    if (typed.length() > MAX_BYTES) {
      throw tooLarge(source);
    }
    // Text copied from a web page has no-break spaces, and JSON edited by hand has comment lines.
    String text =
        typed
            .replace('\u00A0', ' ')
            .replaceAll("(?m)^[ \t]{0,80}//.*", "")
            .replace("\uFEFF", "")
            .replace("\u001A", "")
            .replaceAll("\r\n?", "\n");
    // JSON may be indented with tabs, and either may have one before a comment or a line's end.
    if (text.stripLeading().startsWith("{")) {
      // JSON may also escape a slash, which this YAML parser does not allow.
      text =
          ESCAPE
              .matcher(text.replace('\t', ' '))
              .replaceAll(found -> found.group().endsWith("/") ? "/" : "$0");
    } else {
      text = text.replaceAll("\t(?=[ \t]{0,80}(#|\n|\\z))", " ");
    }
    LoaderOptions options = new LoaderOptions();
    options.setNestingDepthLimit(MAX_DEPTH);

    List<Node> documents = new ArrayList<>();
    try {
      new Yaml(options).composeAll(new StringReader(text)).forEach(documents::add);
    } catch (MarkedYAMLException e) {
      // The exception quotes the line, and its problem can quote a word of it, so neither is kept.
      String problem = String.valueOf(e.getProblem());
      String hint =
          problem.contains("TAB")
              ? ". Indent with spaces, not tabs"
              : ". Check its indentation, colons and quotes";
      String place =
          e.getProblemMark() == null
              ? ""
              : ", line "
                  + (e.getProblemMark().getLine() + 1)
                  + ", column "
                  + (e.getProblemMark().getColumn() + 1);
      throw new IOException(source + place + ": this is not valid YAML or JSON" + hint);
    } catch (RuntimeException | StackOverflowError e) {
      throw new IOException(
          source
              + " is not valid YAML or JSON: it has a control character, a bad escape, or is over the limit of 50 levels or 50 aliases");
    }
    documents.removeIf(document -> document.getTag().equals(Tag.NULL));
    if (documents.size() != 1) {
      throw new IOException(
          source
              + (documents.isEmpty()
                  ? " is empty"
                  : " holds several documents, and must hold one"));
    }
    return new Section(source, "the configuration", documents.get(0));
  }

  static IOException tooLarge(String source) {
    return new IOException(source + " is over the limit of 256 KiB for a configuration");
  }
}
