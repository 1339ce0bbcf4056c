package dev.cairn;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Instant;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class StorageMetadataTest {
  @Test
  void everyFieldSurvivesJson() {
    StorageMetadata metadata =
        StorageMetadata.builder("mnist-e000002-000017-step4500-9f3a")
            .resources(Map.of("模型/", 0L, "模型/a \"b\"", 1L << 40))
            .label("note", "line\nbreak 😀")
            .metric("acc", 0.1 + 0.2)
            .metric("nan", Double.NaN)
            .metric("inf", Double.POSITIVE_INFINITY)
            .framework("djl")
            .format("safetensors")
            .step(4500)
            .createdAt(Instant.parse("2026-01-31T12:00:00.123456Z"))
            .continues("earlier")
            .pinned(true)
            .build();
    assertThat(StorageMetadata.fromJson(metadata.toJson()))
        .isEqualTo(metadata)
        .isNotEqualTo(metadata.toBuilder().step(1).build());
    assertThat(metadata.toJson()).contains("\"nan\": \"NaN\"", "\"inf\": \"Infinity\"");
    assertThat(metadata.run()).contains("mnist");
  }

  @Test
  void determinedsFormAndUnknownFieldsAreRead() {
    StorageMetadata metadata =
        StorageMetadata.fromJson(
            "{\"uuid\": \"u\", \"resources\": {\"a\": 3}, \"labels\": {\"trial_id\": 7}, \"framework\": null, \"new\": [{}]}");
    assertThat(metadata)
        .isEqualTo(
            StorageMetadata.builder("u").resources(Map.of("a", 3L)).label("trial_id", "7").build());
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          {}                                           | storage_id
          {"uuid": "../a"}                             | ../a
          {"uuid": "a", "step": -1}                    | /step
          {"uuid": "a", "metrics": {"acc": "high"}}    | /metrics/acc
          {"uuid": "a", "created_at": "today"}         | created_at
          {"uuid": "a"} x                              | line 1
          {"uuid": "a", "x": [[[[[[[[[[[[[[[[[[[[[[[[[ | nesting
          """)
  void badJsonIsRefusedWithItsPlace(String json, String expected) {
    assertThatThrownBy(() -> StorageMetadata.fromJson(json))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(expected);
  }
}
