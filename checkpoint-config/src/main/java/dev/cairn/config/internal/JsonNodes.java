package dev.cairn.config.internal;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.yaml.snakeyaml.DumperOptions.FlowStyle;
import org.yaml.snakeyaml.DumperOptions.ScalarStyle;
import org.yaml.snakeyaml.error.Mark;
import org.yaml.snakeyaml.nodes.MappingNode;
import org.yaml.snakeyaml.nodes.Node;
import org.yaml.snakeyaml.nodes.NodeTuple;
import org.yaml.snakeyaml.nodes.ScalarNode;
import org.yaml.snakeyaml.nodes.SequenceNode;
import org.yaml.snakeyaml.nodes.Tag;

/** Parses JSON into YAML's nodes, so that {@link Section} reads both formats alike. */
final class JsonNodes {
  static final JsonFactory JSON =
      JsonFactory.builder()
          .enable(JsonReadFeature.ALLOW_JAVA_COMMENTS, JsonReadFeature.ALLOW_TRAILING_COMMA)
          // Without its table of names, Jackson reads bytes through a Reader.
          .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
          .streamReadConstraints(
              StreamReadConstraints.builder().maxNestingDepth(ConfigText.MAX_DEPTH).build())
          .build();

  private JsonNodes() {}

  /** Returns nothing unless the text is one JSON object. Anything else may still be YAML. */
  static Optional<Node> parse(String text) {
    try (JsonParser parser = JSON.createParser(text)) {
      Node top = parser.nextToken() == JsonToken.START_OBJECT ? node(parser) : null;
      return parser.nextToken() == null ? Optional.ofNullable(top) : Optional.empty();
    } catch (IOException notJson) {
      return Optional.empty();
    }
  }

  private static Node node(JsonParser parser) throws IOException {
    Mark at = new Mark("", 0, parser.currentTokenLocation().getLineNr() - 1, 0, new int[0], 0);
    JsonToken token = parser.currentToken();
    if (!token.isStructStart()) {
      Tag tag = token == JsonToken.VALUE_NULL ? Tag.NULL : Tag.STR;
      return new ScalarNode(tag, parser.getText(), at, at, ScalarStyle.PLAIN);
    }
    List<Node> items = new ArrayList<>();
    while (!parser.nextToken().isStructEnd()) {
      items.add(node(parser));
    }
    if (token == JsonToken.START_ARRAY) {
      return new SequenceNode(Tag.SEQ, true, items, at, at, FlowStyle.FLOW);
    }
    List<NodeTuple> entries = new ArrayList<>();
    for (int i = 0; i < items.size(); i += 2) {
      entries.add(new NodeTuple(items.get(i), items.get(i + 1)));
    }
    return new MappingNode(Tag.MAP, true, entries, at, at, FlowStyle.FLOW);
  }
}
