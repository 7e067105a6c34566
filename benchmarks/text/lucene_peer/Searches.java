import java.io.IOException;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import org.apache.lucene.document.LongField;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.LeafReaderContext;
import org.apache.lucene.index.SortedDocValues;
import org.apache.lucene.index.StoredFields;
import org.apache.lucene.search.CollectorManager;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.ScoreDoc;
import org.apache.lucene.search.ScoreMode;
import org.apache.lucene.search.SimpleCollector;
import org.apache.lucene.search.Sort;
import org.apache.lucene.search.SortedNumericSelector;
import org.apache.lucene.search.TopFieldCollectorManager;
import org.apache.lucene.search.TopScoreDocCollectorManager;

/** What is done with a query: its best hits, and whatever the option adds. */
final class Searches {
  private static final Sort BY_PRICE =
      new Sort(LongField.newSortField("price", false, SortedNumericSelector.Type.MIN));

  private final IndexSearcher searcher;
  private final LeafReader segment;
  private final StoredFields stored;

  /** Takes every answer, so that the JIT compiler cannot drop the work. */
  volatile Object sink;

  Searches(IndexSearcher searcher) throws IOException {
    this.searcher = searcher;
    segment = searcher.getLeafContexts().get(0).reader();
    stored = segment.storedFields();
  }

  ScoreDoc[] run(Query query, String option, int k) throws IOException {
    if (option.equals("sort")) {
      return searcher.search(query, new TopFieldCollectorManager(BY_PRICE, k, k)).scoreDocs;
    }
    ScoreDoc[] hits = top(query, k, null);
    switch (option) {
      case "" -> {}
      case "pages" -> {
        for (int page = 2; page <= 10 && hits.length == k; page++) {
          hits = top(query, k, hits[k - 1]);
        }
      }
      // A second pass that does not score is quicker than one pass that cannot prune.
      case "total" -> sink = searcher.count(query);
      case "facet" -> {
        CollectorManager<SourceCounts, int[]> counts = new SourceCounts();
        sink = searcher.search(query, counts);
      }
      case "explain" -> {
        for (ScoreDoc hit : hits) {
          sink = searcher.explain(query, hit.doc);
        }
      }
      case "fetch" -> {
        for (ScoreDoc hit : hits) {
          sink = stored.document(hit.doc);
        }
      }
      case "sku" -> readSkus(hits);
      default -> throw new IllegalArgumentException("unknown option: " + option);
    }
    return hits;
  }

  /** Counts hits only up to k, which lets Lucene prune from the start. */
  private ScoreDoc[] top(Query query, int k, ScoreDoc after) throws IOException {
    return searcher.search(query, new TopScoreDocCollectorManager(k, after, k)).scoreDocs;
  }

  private void readSkus(ScoreDoc[] hits) throws IOException {
    ScoreDoc[] inOrder = hits.clone();
    Arrays.sort(inOrder, Comparator.comparingInt(hit -> hit.doc));
    SortedDocValues skus = segment.getSortedDocValues("sku");
    for (ScoreDoc hit : inOrder) {
      skus.advanceExact(hit.doc);
      sink = skus.lookupOrd(skus.ordValue()).utf8ToString();
    }
  }

  /** Counts matches by the ordinal of their source, as Lucene's facet module does. */
  private static final class SourceCounts extends SimpleCollector
      implements CollectorManager<SourceCounts, int[]> {
    private SortedDocValues sources;
    private int[] counts;

    @Override
    protected void doSetNextReader(LeafReaderContext context) throws IOException {
      sources = context.reader().getSortedDocValues("source");
      counts = new int[sources.getValueCount()];
    }

    @Override
    public void collect(int doc) throws IOException {
      if (sources.advanceExact(doc)) {
        counts[sources.ordValue()]++;
      }
    }

    @Override
    public ScoreMode scoreMode() {
      return ScoreMode.COMPLETE_NO_SCORES;
    }

    @Override
    public SourceCounts newCollector() {
      return this;
    }

    @Override
    public int[] reduce(Collection<SourceCounts> collectors) {
      return counts;
    }
  }
}
