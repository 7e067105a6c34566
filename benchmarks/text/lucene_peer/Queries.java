import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.lucene.analysis.Analyzer;
import org.apache.lucene.analysis.LowerCaseFilter;
import org.apache.lucene.analysis.TokenStream;
import org.apache.lucene.analysis.Tokenizer;
import org.apache.lucene.analysis.miscellaneous.ASCIIFoldingFilter;
import org.apache.lucene.analysis.tokenattributes.TermToBytesRefAttribute;
import org.apache.lucene.analysis.util.CharTokenizer;
import org.apache.lucene.document.LongField;
import org.apache.lucene.index.Term;
import org.apache.lucene.queries.function.FunctionScoreQuery;
import org.apache.lucene.search.BooleanClause.Occur;
import org.apache.lucene.search.BooleanQuery;
import org.apache.lucene.search.BoostQuery;
import org.apache.lucene.search.CombinedFieldQuery;
import org.apache.lucene.search.DisjunctionMaxQuery;
import org.apache.lucene.search.FuzzyQuery;
import org.apache.lucene.search.MatchAllDocsQuery;
import org.apache.lucene.search.PhraseQuery;
import org.apache.lucene.search.PrefixQuery;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.TermQuery;
import org.apache.lucene.util.BytesRef;

/** Text to a query of some kind. It may end in a tab, a lowest price, a tab and a highest price. */
record Queries(float titleBoost, int maxExpansions) {
  /** Splits words as Certa does, so that both search the same postings. */
  static final Analyzer ANALYZER =
      new Analyzer() {
        @Override
        protected TokenStreamComponents createComponents(String field) {
          Tokenizer words = CharTokenizer.fromTokenCharPredicate(Character::isLetterOrDigit);
          return new TokenStreamComponents(words, new ASCIIFoldingFilter(new LowerCaseFilter(words)));
        }
      };

  private static final Query UNWANTED = new TermQuery(new Term("body", "not"));

  Query parse(String kind, String text) throws IOException {
    if (text.indexOf('\t') >= 0) {
      String[] parts = text.split("\t");
      Query range =
          LongField.newRangeQuery("price", Long.parseLong(parts[1]), Long.parseLong(parts[2]));
      Query scored = parse(kind, parts[0]);
      return new BooleanQuery.Builder().add(scored, Occur.MUST).add(range, Occur.FILTER).build();
    }
    BytesRef[] words = words(text);
    return switch (kind) {
      case "all" -> MatchAllDocsQuery.INSTANCE;
      case "or" -> match("body", words, Occur.SHOULD);
      case "and" -> match("body", words, Occur.MUST);
      case "any3" -> clauses("body", words, Occur.SHOULD).setMinimumNumberShouldMatch(3).build();
      case "phrase" -> new PhraseQuery("body", words);
      case "slop2" -> new PhraseQuery(2, "body", words);
      case "multi" -> {
        Query title = new BoostQuery(match("title", words, Occur.SHOULD), titleBoost);
        yield best(title, match("body", words, Occur.SHOULD));
      }
      case "combined" -> combined(words);
      case "fuzzy1" -> new FuzzyQuery(new Term("body", words[0]), 1, 0, maxExpansions, true);
      case "fuzzy2" -> new FuzzyQuery(new Term("body", words[0]), 2, 0, maxExpansions, true);
      case "prefix" ->
          clauses("body", Arrays.copyOf(words, words.length - 1), Occur.SHOULD)
              .add(new PrefixQuery(new Term("body", words[words.length - 1])), Occur.SHOULD)
              .build();
      case "boost" ->
          FunctionScoreQuery.boostByQuery(match("body", words, Occur.SHOULD), UNWANTED, 0.5f);
      case "and-of-ors" -> halves(words, Occur.MUST, Occur.SHOULD);
      case "or-of-ands" -> halves(words, Occur.SHOULD, Occur.MUST);
      case "operators" -> operators(words);
      default -> throw new IllegalArgumentException("unknown kind of query: " + kind);
    };
  }

  private Query combined(BytesRef[] words) {
    BooleanQuery.Builder clauses = new BooleanQuery.Builder();
    for (BytesRef word : words) {
      var fields = new CombinedFieldQuery.Builder(word).addField("title", titleBoost);
      clauses.add(fields.addField("body").build(), Occur.SHOULD);
    }
    return clauses.build();
  }

  /** Joins the two halves of the words, and leaves out rows with the word "not". */
  private static Query halves(BytesRef[] words, Occur outer, Occur inner) {
    int middle = words.length / 2;
    return new BooleanQuery.Builder()
        .add(match("body", Arrays.copyOfRange(words, 0, middle), inner), outer)
        .add(match("body", Arrays.copyOfRange(words, middle, words.length), inner), outer)
        .add(UNWANTED, Occur.MUST_NOT)
        .build();
  }

  /** {@code "first second" +third rest -not} over both fields, without the cost of parsing it. */
  private static Query operators(BytesRef[] words) {
    BytesRef[] pair = Arrays.copyOf(words, 2);
    BytesRef[] third = Arrays.copyOfRange(words, 2, 3);
    BytesRef[] rest = Arrays.copyOfRange(words, 3, words.length);
    return new BooleanQuery.Builder()
        .add(best(new PhraseQuery("title", pair), new PhraseQuery("body", pair)), Occur.SHOULD)
        .add(eitherField(third), Occur.MUST)
        .add(eitherField(rest), Occur.SHOULD)
        .add(eitherField(new BytesRef("not")), Occur.MUST_NOT)
        .build();
  }

  private static Query eitherField(BytesRef... words) {
    return best(match("title", words, Occur.SHOULD), match("body", words, Occur.SHOULD));
  }

  private static Query best(Query title, Query body) {
    return new DisjunctionMaxQuery(List.of(title, body), 0);
  }

  private static Query match(String field, BytesRef[] words, Occur occur) {
    return words.length == 1
        ? new TermQuery(new Term(field, words[0]))
        : clauses(field, words, occur).build();
  }

  private static BooleanQuery.Builder clauses(String field, BytesRef[] words, Occur occur) {
    BooleanQuery.Builder clauses = new BooleanQuery.Builder();
    for (BytesRef word : words) {
      clauses.add(new TermQuery(new Term(field, word)), occur);
    }
    return clauses;
  }

  private static BytesRef[] words(String text) throws IOException {
    List<BytesRef> words = new ArrayList<>();
    try (TokenStream stream = ANALYZER.tokenStream("body", text)) {
      TermToBytesRefAttribute word = stream.getAttribute(TermToBytesRefAttribute.class);
      stream.reset();
      while (stream.incrementToken()) {
        words.add(BytesRef.deepCopyOf(word.getBytesRef()));
      }
      stream.end();
    }
    return words.toArray(BytesRef[]::new);
  }
}
