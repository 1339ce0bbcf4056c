package dev.cairn.config.internal;

import com.fasterxml.jackson.core.JsonParser;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.io.InputStream;
import java.io.Reader;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.yaml.snakeyaml.LoaderOptions;
import org.yaml.snakeyaml.composer.Composer;
import org.yaml.snakeyaml.error.Mark;
import org.yaml.snakeyaml.error.MarkedYAMLException;
import org.yaml.snakeyaml.nodes.Node;
import org.yaml.snakeyaml.nodes.Tag;
import org.yaml.snakeyaml.parser.ParserImpl;
import org.yaml.snakeyaml.resolver.Resolver;

/** Parses YAML or JSON into nodes. Nothing is constructed from it, so no tag can run code. */
public final class ConfigText {
  static final int MAX_DEPTH = 50;

  private static final int MAX_BYTES = 256 << 10;

  private ConfigText() {}

  /** Parses a file. */
  public static Section read(Path file) throws IOException {
    LocalFiles.refuseUri(file.toString());
    byte[] bytes;
    try (InputStream in = Files.newInputStream(file)) {
      bytes = in.readNBytes(MAX_BYTES + 1);
    } catch (IOException e) {
      String reason = LocalFiles.reason(e).replace(file + ": ", "");
      throw new IOException("Cannot read the configuration " + file + ": " + reason, e);
    }
    checkSize(bytes.length, file.toString());
    StringWriter text = new StringWriter();
    // Jackson's reader follows a byte-order mark, as SnakeYAML's does. Only Jackson's also lets a
    // comment in some old code page pass.
    try (JsonParser parser = JsonNodes.JSON.createParser(bytes)) {
      ((Reader) parser.getInputSource()).transferTo(text);
    } catch (IOException e) {
      // Its message quotes the bytes.
      throw new IOException(file + " is not text. Save the file as UTF-8");
    }
    return parse(text.toString(), file.toString());
  }

  private static void checkSize(int size, String source) throws IOException {
    if (size > MAX_BYTES) {
      throw new IOException(source + " is over the limit of 256 KiB for a configuration");
    }
  }

  /** Parses text that messages call {@code source}. */
  public static Section parse(String text, String source) throws IOException {
    checkSize(text.length(), source);
    Optional<Node> json = JsonNodes.parse(text);
    Node top = json.isPresent() ? json.get() : yaml(text, source);
    return new Section(source, "the configuration", top);
  }

  private static Node yaml(String text, String source) throws IOException {
    LoaderOptions options = new LoaderOptions();
    options.setNestingDepthLimit(MAX_DEPTH);
    List<Node> documents = new ArrayList<>();
    try {
      // Where files were joined, their marks start a line, and would count as its indentation.
      YamlReader reader = new YamlReader(text.replaceAll("(?m)^( {0,80})[\uFEFF\u001A]+", "$1"));
      Composer composer = new Composer(new ParserImpl(reader, options), new Resolver(), options);
      while (composer.checkNode()) {
        documents.add(composer.getNode());
      }
    } catch (MarkedYAMLException e) {
      // The exception quotes the line, and its problem can quote a word of it, so neither is kept.
      String hint =
          String.valueOf(e.getProblem()).contains("TAB")
              ? "Indent with spaces, not tabs"
              : "Check its indentation, colons and quotes";
      Mark at = e.getProblemMark();
      String place =
          at == null ? "" : ", line " + (at.getLine() + 1) + ", column " + (at.getColumn() + 1);
      throw new IOException(source + place + ": this is not valid YAML or JSON. " + hint);
    } catch (RuntimeException | StackOverflowError e) {
      throw new IOException(
          source
              + " is not valid YAML or JSON: it has a control character, a bad escape, or is over the limit of 50 levels or 50 aliases");
    }
    documents.removeIf(document -> document.getTag().equals(Tag.NULL));
    if (documents.size() != 1) {
      String problem =
          documents.isEmpty() ? " is empty" : " holds several documents, and must hold one";
      throw new IOException(source + problem);
    }
    return documents.get(0);
  }
}
